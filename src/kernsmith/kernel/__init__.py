"""A kernel as its author describes it, and the plan for one configuration on given arguments."""
