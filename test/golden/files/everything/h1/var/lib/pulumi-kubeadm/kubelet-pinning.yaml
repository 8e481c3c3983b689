cpuManagerPolicy: static
flags: []
