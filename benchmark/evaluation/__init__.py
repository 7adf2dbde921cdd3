"""Measuring a model: one shard, a whole evaluation in this process, or a rerun of a recorded one."""
