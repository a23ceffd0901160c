name: clicks
solver:
  spec:
    trainer: vw
    args: [--loss_function=logistic, --link=logistic, --quadratic=ua]
params:
  passes: 5
  learning_rate: 0.5
nodes: 2
resources:
  cpus: 0.5
dataset:
  format: lines
  splits:
    train:
      datafile_ids: [clicks.vw]
  test_fraction: 0.1
