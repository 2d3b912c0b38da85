"""What every op does around its kernel: finding the device, allocating the result, refusing overlaps."""
