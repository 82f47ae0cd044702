# Every combination of the swept values.
params: null
