2x
A?
regress_inputs:0+B!



n


x

?¾Ø?QäS@3
1
StatefulPartitionedCall_1:0"Ž=@