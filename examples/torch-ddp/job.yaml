name: torchrun
solver:
  spec:
    trainer: command
    command: [torchrun, train.py]
    code_datafile_id: train.py
    requirements: [torch, numpy]
nodes: 2
