"""Hardware, the llama.cpp library, subprocesses, private files and concurrency."""
