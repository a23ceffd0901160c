name: torch-env
solver:
  spec:
    trainer: command
    command: [python, train.py]
    code_datafile_id: train.py
    requirements: [torch, numpy]
nodes: 2
