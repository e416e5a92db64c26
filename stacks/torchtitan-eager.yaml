# torchtitan without torch.compile.
version: 1
base: torchtitan

time:
  row_traffic: 4.5            # fitted, from 4.5

memory:
  working_set: 3.0            # fitted, from 3.0
