"""Reading scenes and their boxes: GTSDB, and data sets in the formats of YOLO, COCO and Pascal VOC."""
