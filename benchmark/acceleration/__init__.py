"""A faster copy of a model, with a back end for each kind of device that has one."""
