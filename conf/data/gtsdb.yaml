_target_: tsr.data.sources.gtsdb
root: ${oc.env:TSR_DATA,null}  # null downloads the official archive
crop: false  # for a classifier: cut each sign exactly to its box, without a margin
