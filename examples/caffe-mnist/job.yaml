name: lenet-mnist
solver:
  spec:
    trainer: caffe
    solver_datafile_id: solver.prototxt
    net_datafile_id: net.prototxt
dataset:
  format: images
  splits:
    train:
      datafile_ids: [digits.tar.gz]
  test_fraction: 0.2
