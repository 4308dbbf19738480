extends: gemma4_unified_text
section: text_config
