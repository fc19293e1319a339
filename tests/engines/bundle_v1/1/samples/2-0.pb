2x
A?
regress_inputs:0+B!



n


x

Δ@?bΨ>3
1
StatefulPartitionedCall_1:0"βι”?