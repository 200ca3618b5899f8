nodes: []
edges: []
