name: digits
solver:
  spec:
    trainer: command
    command: [python, train.py]
    code_datafile_id: .
    requirements:
      - scikit-learn>=1.5
    params_as_flags: true
params:
  epochs: 30
  hidden_units: 128
  learning_rate: 3e-3
  seed: 0
