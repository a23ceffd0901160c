name: digits
solver:
  spec:
    trainer: command
    command: [python, train.py]
    code_datafile_id: ../digits
    requirements:
      - scikit-learn>=1.5
    params_as_flags: true
algorithm: random
space:
  learning_rate: {type: loguniform, low: 1e-5, high: 1e-1}
  hidden_units: {type: int, low: 32, high: 256, step: 32}
objective: {metric: accuracy, goal: maximize}
early_stopping: {type: successive_halving, min_steps: 5}
max_trials: 20
seed: 0
job:
  params: {epochs: 100}
