"""The front of language and speech models: their folders, tokenizers, templates and audio."""
