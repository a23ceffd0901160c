name: lda-news
solver:
  spec:
    trainer: lda
dataset:
  format: lines
  splits:
    train:
      datafile_ids: [news.txt]
  test_fraction: 0.1
params:
  num_topics: 8
  passes: 20
  no_below: 3
  no_above: 0.15
nodes: 2
