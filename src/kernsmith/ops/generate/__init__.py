"""What generated kernels share: operands as fields over labelled indices, their C, and the elementwise kernel."""
