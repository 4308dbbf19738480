extends: phi-msft
