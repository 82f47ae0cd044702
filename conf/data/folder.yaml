_target_: tsr.data.sources.folder
root: ${oc.env:TSR_DATA,null}
labels: null  # a CSV file; without one, class folders decide
crop: false  # cut each image to the box in the label file
