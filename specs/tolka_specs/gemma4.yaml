# The text model of a checkpoint that also reads images and sound.
extends: gemma4_text
section: text_config
