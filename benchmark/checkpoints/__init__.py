"""From a stranger's file to a description and its weights, or to a refusal."""
