"""Image corruptions: the paper's three, and the generator of CIFAR-10-C."""
