"""One reader for each family of architectures. A reader answers None to a network of another family."""

from lcabench.benchmark.checkpoints.state_dicts.architectures import densenet, resnet

READERS = (densenet.read, resnet.read)
