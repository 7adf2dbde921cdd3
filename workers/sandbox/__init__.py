"""The confined processes that read and run models, and the messages that they exchange with their worker."""
