# Four ships pass two islands and a shoal. Kilometres and hours.
starts: [[0, 0], [0, 6], [40, 1], [20, -14]]
targets: [[40, 5], [40, -2], [0, 3], [21, 16]]
horizon: 3
obstacles:
  - ball: {center: [13, 3], radius: 3}
  - ball: {center: [28, 0], radius: 2.5}
  - hill: {center: [20, 7], width: 1.5}
