import armpy_core as armpy

with armpy.load(armpy.GraphBuilder().build({}), ["cl"], {"cl": {"device": 0}}) as net:
    print(net.backends["cl"])
