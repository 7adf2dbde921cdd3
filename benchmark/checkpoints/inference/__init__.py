"""What a network's weights and statistics reveal about the settings that its file does not record."""
