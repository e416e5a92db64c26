#!/bin/sh
# usage: import.sh MODEL_TYPE 'KEYS'
# Imports the layers of a small model of that type. KEYS come last, so they replace the sizes given here.
printf '{"model_type": "%s", "num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 96,
         "num_attention_heads": 4, %s}' "$1" "$2" | tpo-translate --import-hf-config --ends none
