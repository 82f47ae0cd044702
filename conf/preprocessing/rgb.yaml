transforms: []
