_target_: tsr.data.balance.RotatedCopies
degrees: 25
fill_to: mean  # or max
seed: 0
