# Emulated links report rates far above the shaped ones, so the lab states them, as a cloud's user would.
apiVersion: railkeeper.dev/v1alpha1
kind: RailPolicy
metadata:
  name: lab
spec:
  priority: 0
  expect: {railGbps: 0.0197, uplinkGbps: 0.0197}
