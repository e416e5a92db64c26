# torchtitan without torch.compile.
version: 1
base: torchtitan

time:
  row_traffic: 3.73           # fitted, from 4.5

memory:
  working_set: 4.94           # fitted, from 3
