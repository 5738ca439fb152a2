net:
    - net type: o2ib1
      local NI(s):
        - nid: 198.51.100.2@o2ib1
          status: up
          interfaces:
              0: ib1
          tunables:
              peer_timeout: 180
              peer_credits: 16
              peer_buffer_credits: 0
              credits: 256
              peercredits_hiw: 8
              map_on_demand: 0
              concurrent_sends: 16
              fmr_pool_size: 512
              fmr_flush_trigger: 384
              fmr_cache: 1
              ntx: 512
              conns_per_peer: 1
          lnd tunables:
          dev cpt: 0
          CPT: "[0,1]"
peer:
    - primary nid: 198.51.100.3@o2ib1
      Multi-Rail: True
      peer ni:
        - nid: 198.51.100.3@o2ib1
global:
    numa_range: 0
    discovery: 1
