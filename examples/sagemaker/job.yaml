name: sagemaker-script
solver:
  spec:
    trainer: command
    code_datafile_id: code
    command: [python, train.py]
    launcher: none
    params_as_flags: true
    flag_style: sagemaker
    metrics: {"validation:mse": 'validation:mse=(.*?);'}
dataset:
  format: files
  splits:
    train: {datafile_ids: [train.csv]}
    validation: {datafile_ids: [validation.csv]}
params: {epochs: 20, learning-rate: 0.1, fit-intercept: true}
