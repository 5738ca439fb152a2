net:
-     net type: lo
      local NI(s):
      -     nid: 0@lo
            status: up
            tunables:
                  peer_timeout: 0
                  peer_credits: 0
                  peer_buffer_credits: 0
                  credits: 0
            dev cpt: 0
            CPT: "[0]"
-     net type: o2ib
      local NI(s):
      -     nid: 192.0.2.1@o2ib
            status: up
            interfaces:
                  0: ib0
            statistics:
                  send_count: 12
                  recv_count: 12
                  drop_count: 0
            tunables:
                  peer_timeout: 180
                  peer_credits: 32
                  peer_buffer_credits: 0
                  credits: 1024
            lnd tunables:
                  peercredits_hiw: 16
                  map_on_demand: True
                  concurrent_sends: 64
                  fmr_pool_size: 512
                  fmr_flush_trigger: 384
                  fmr_cache: 1
                  ntx: 512
                  conns_per_peer: 4
                  timeout: 50
                  tos: -1
            dev cpt: -1
            CPT: "[0]"
