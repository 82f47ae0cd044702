_target_: tsr.data.sources.boxes
root: ${oc.env:TSR_DATA,null}
labels: null  # the label files to use, if the root holds others too: files, folders or patterns
splits: null  # the folder, COCO file or list of each split, where their names do not say: {train: A, test: B}
crop: false  # for a classifier: cut each sign exactly to its box, without a margin
