"""What a process needs from the operating system: threads, signs of life, safe files."""
