# A wide LeNet on gray images, stopped once it falls behind itself. After yazuyang/Project3_submission.
#   tsr train experiment=gray_net     scores and times: docs/results.md
defaults:
  - override /model: gray_net
  - override /preprocessing: gray
  - override /stop: below_previous

model:
  init: truncated_normal
trainer:
  max_epochs: 100
  keep: last
