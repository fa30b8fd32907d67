# Eight robots cross between shelves. Metres and seconds.
starts: [[0, 1], [0, 4], [0, 7], [0, 10], [24, 1], [24, 4], [24, 7], [24, 10]]
targets: [[24, 10], [24, 7], [24, 4], [24, 1], [0, 7], [0, 10], [0, 1], [0, 4]]
radius: 0.4
max_speed: 1.5
obstacles:
  - box: {lower: [4, 2], upper: [10, 3]}
  - box: {lower: [4, 5], upper: [10, 6]}
  - box: {lower: [4, 8], upper: [10, 9]}
  - box: {lower: [14, 2], upper: [20, 4.5]}
  - box: {lower: [14, 6.5], upper: [20, 9]}
  - ball: {center: [12, 5.5], radius: 0.6}
