"""What all reasoning methods share: the inquiry, prompts, retrieval, generation and the final answer."""
