extends: roberta
