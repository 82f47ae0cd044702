_target_: tsr.data.sources.folder
root: ${oc.env:TSR_DATA,null}
labels: null  # a CSV file; without one, tsr looks for class folders and label files
splits: null  # the folder of each split, where their names do not say: {train: A, test: B}
crop: false  # cut each image to the box in the label file
