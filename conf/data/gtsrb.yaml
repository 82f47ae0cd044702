_target_: tsr.data.sources.gtsrb
root: ${oc.env:TSR_DATA,null}  # null downloads the official archives
crop: false  # cut each image to its annotated box
