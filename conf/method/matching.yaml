# @package _global_
# Flow matching alone, with the preset's field.
model:
  components: 0
  matching: 1.0
