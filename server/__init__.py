"""Tables, the evaluation lifecycle, the queue, accounts and the REST API. Never imports torch."""
