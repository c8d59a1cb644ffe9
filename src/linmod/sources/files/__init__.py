"""Files as people save them. No library guesses a type here, and every cell in use is checked."""
