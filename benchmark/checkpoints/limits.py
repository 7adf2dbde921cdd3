"""What a checkpoint may hold. Imports no torch."""

MAX_FILE_BYTES = 2 * 2**30  # also of a zip's contents, unpacked
MAX_ELEMENTS = 500_000_000  # in one network
MAX_TENSORS = 20_000  # in one network
MAX_ZIP_ENTRIES = 100_000
MAX_ZIP_RATIO = 20  # weights barely compress; even 90% zeros stay under this
MAX_PICKLE_BYTES = 64 * 2**20  # tensor data is stored apart from the pickle
MAX_PICKLE_STEPS = 4_000_000
MAX_NESTING = 16  # dictionaries and lists around the weights, and parts of a key
MAX_KEY_LENGTH = 500
MAX_NETWORKS = 32
