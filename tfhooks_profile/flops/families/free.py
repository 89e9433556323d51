"""Ops that do no floating-point arithmetic of the model's."""

from tfhooks_profile.flops.declare import free

free(
    "movement",
    "Constants, shapes and conversions of type",
    """Const HostConst _EagerConst ImmutableConst GuaranteeConst Placeholder{,V2,WithDefault} Empty
    Fill {Zeros,Ones}Like OneHot Range RaggedRange Shape ShapeN Size Rank EnsureShape
    Broadcast{,Gradient}Args ConcatOffset DataFormat{DimMap,VecPermute} UnravelIndex
    InvertPermutation Cast _HostCast Bitcast StochasticCastToInt Complex Real Imag ToBool""",
)
free(
    "movement",
    "Copying, selecting and rearranging",
    """Identity IdentityN RefIdentity Snapshot DeepCopy Copy CopyHost StopGradient PreventGradient
    Reshape Squeeze ExpandDims Transpose BroadcastTo Tile Concat{,V2} ParallelConcat
    _ParallelConcat{Start,Update} Pack Unpack Split SplitV Slice StridedSlice{,Grad,Assign}
    ResourceStridedSliceAssign TensorStridedSliceUpdate Pad PadV2 MirrorPad Reverse{,V2,Sequence}
    Roll Select{,V2} Where Gather{,V2,Nd} ResourceGather{,Nd} {,Resource}Scatter{,Nd}Update
    TensorScatterUpdate InplaceUpdate DynamicPartition {,Parallel}DynamicStitch
    SpaceToBatch{,ND} BatchToSpace{,ND} SpaceToDepth DepthToSpace Extract{Image,Volume}Patches
    Diag DiagPart Matrix{Diag,DiagPart,SetDiag}{,V2,V3} BatchMatrix{Diag,DiagPart,SetDiag,BandPart}
    MatrixBandPart ResizeNearestNeighbor ExtractGlimpse{,V2} DrawBoundingBoxes{,V2}
    MaxPoolGradGradWithArgmax _ScopedAllocator{,Concat,Split} _ArrayToList _ListToArray
    Unique{,WithCounts}{,V2} ListDiff""",
)
free(
    "movement",
    "Variables",
    """Variable{,V2,Shape} {,Destroy}TemporaryVariable VarHandleOp _VarHandlesOp ReadVariableOp
    _ReadVariablesOp Assign AssignVariableOp IsVariableInitialized VarIsInitializedOp
    DestroyResourceOp DisableCopyOnRead {,Resource}CountUpTo""",
)
free(
    "movement",
    "Lists, arrays, stacks, maps and optionals",
    """EmptyTensor{List,Map} TensorList{Concat,Scatter}{,V2}
    TensorList{ConcatLists,ElementShape,FromTensor,Gather,GetItem,Length,PopBack,PushBack}
    TensorList{PushBackBatch,Reserve,Resize,ScatterIntoExistingList,SetItem,Split,Stack}
    TensorArray{,Close,Concat,Gather,Grad,Read,Scatter,Size,Split,Write}{,V2,V3}
    TensorArray{GradWithShape,Pack,Unpack} Stack{,Close,Pop,Push}{,V2}
    TensorMap{Erase,HasKey,Insert,Lookup,Size,StackKeys} Optional{FromValue,GetValue,HasValue,None}
    CompositeTensorVariant{From,To}Components GetSessionHandle{,V2} {Get,Delete}SessionTensor""",
)
free(
    "movement",
    "The structure of sparse and ragged tensors, and sets",
    """Sparse{Concat,Reorder,Reshape,Slice,SliceGrad,Split,ToDense,AddGrad}
    {Sparse,Ragged}FillEmptyRows{,Grad} SparseCross{,V2,Hashed} {Serialize,Deserialize}{,Many}Sparse
    Add{,Many}SparseToTensorsMap TakeManySparseFromTensorsMap Ragged{Cross,Gather}
    RaggedTensor{FromVariant,ToSparse,ToTensor,ToVariant,ToVariantGradient}
    {DenseToDense,DenseToSparse,SparseToSparse}SetOperation SetSize
    CSRSparseMatrix{Components,ToDense,ToSparseTensor} {Dense,SparseTensor}ToCSRSparseMatrix
    SparseMatrix{NNZ,OrderingAMD,Transpose,Zeros}""",
)
free(
    "movement",
    "Lookup tables",
    """HashTable{,V2} Mutable{HashTable,DenseHashTable,HashTableOfTensors}{,V2}
    Anonymous{HashTable,MutableHashTable,MutableDenseHashTable,MutableHashTableOfTensors}
    LookupTable{Export,Find,Import,Insert,Size}{,V2} LookupTableRemoveV2
    InitializeTable{,FromTextFile}{,V2}""",
)
free(
    "elementwise",
    "Integer and boolean arithmetic",
    """Logical{And,Or,Not} Bitwise{And,Or,Xor} Invert {Left,Right}Shift PopulationCount
    Quantized{Add,BiasAdd,Mul,Relu,Relu6,ReluX,Reshape,Concat,ConcatV2,ResizeBilinear}
    Quantized{AvgPool,MaxPool,InstanceNorm,BatchNormWithGlobalNormalization} _QuantizedMaxPool3D
    _MklQuantized{AvgPool,MaxPool,ConcatV2} QuantizeDownAndShrinkRange UniformRequantize
    {Requantize,RequantizationRange}{,PerChannel} UniformQuantized{Add,ClipByValue}""",
)
free("reduction", "Boolean reductions, and edit distance", "All Any EditDistance")
free(
    "control",
    "Control flow within a graph, and arguments",
    """NoOp ControlTrigger {,Ref}{Enter,Exit,Merge,NextIteration,Switch} RefSelect _SwitchN LoopCond
    _XlaMerge _{,Device}{Arg,Retval} FakeParam DeviceIndex Abort Assert Mutex{V2,Lock}
    ConsumeMutexLock SyncDevice Timestamp _SOURCE _SINK""",
)
free(
    "random",
    "Random numbers, which are made from integer arithmetic on bits",
    """Random{Uniform,UniformInt,StandardNormal,Gamma,Poisson,PoissonV2,Shuffle,IndexShuffle,Crop}
    {,Parameterized}TruncatedNormal NonDeterministicInts Rng{Skip,ReadAndSkip} SobolSample
    Stateful{RandomBinomial,StandardNormal,StandardNormalV2,TruncatedNormal}
    StatefulUniform{,Int,FullInt} StatelessRandom{Uniform,UniformInt,UniformFullInt,Normal}{,V2}
    StatelessRandom{Binomial,Poisson,GammaV2,GammaV3,GetAlg,GetKeyCounter,GetKeyCounterAlg}
    Stateless{TruncatedNormal,TruncatedNormalV2,ParameterizedTruncatedNormal,Shuffle}
    SampleDistortedBoundingBox{,V2} StatelessSampleDistortedBoundingBox ComputeAccidentalHits
    {All,Uniform,LogUniform,FixedUnigram,LearnedUnigram,ThreadUnsafeUnigram}CandidateSampler""",
)
free(
    "input",
    "Reading from iterators, queues and files. The input pipeline's own work is not the step's",
    """Iterator{,V2,GetDevice,GetModelProto,ToStringHandle} IteratorFromStringHandle{,V2}
    IteratorGetNext{,AsOptional,Sync} {OneShot,Make,Delete,Serialize,Deserialize}Iterator
    AnonymousIterator{,V2,V3} AnonymousMultiDeviceIterator{,V3} DeleteMultiDeviceIterator
    MultiDeviceIterator{,Init,GetNextFromShard,FromStringHandle,ToStringHandle}
    ExperimentalIteratorGetDevice {FIFO,PaddingFIFO,Priority,RandomShuffle}Queue{,V2} FakeQueue
    Queue{Close,Dequeue,DequeueMany,DequeueUpTo,Enqueue,EnqueueMany,IsClosed,Size}{,V2}
    Barrier{,Close,IncompleteSize,InsertMany,ReadySize,TakeMany} Stage{,Clear,Peek,Size} Unstage
    {,Ordered}Map{Clear,IncompleteSize,Peek,Size,Stage,Unstage,UnstageNoKey} Batch Unbatch{,Grad}
    {FixedLengthRecord,Identity,TFRecord,TextLine,WholeFile}Reader{,V2} LMDBReader RecordInput
    Reader{NumRecordsProduced,NumWorkUnitsCompleted,Read,ReadUpTo,Reset}{,V2} Skipgram
    Reader{Restore,Serialize}State{,V2} ReadFile MatchingFiles""",
)
free(
    "input",
    "Building a dataset, which runs none of it",
    """{,Experimental}DatasetCardinality Dataset{Fingerprint,FromGraph,ToGraph,ToGraphV2}
    {Wrap,Unwrap}DatasetVariant {Anonymous,Delete}{MemoryCache,SeedGenerator,RandomSeedGenerator}
    Dummy{IterationCounter,MemoryCache,SeedGenerator} {,Experimental}ThreadPoolHandle GetOptions
    {,Experimental}StatsAggregator{Handle,Summary} StatsAggregator{HandleV2,SetSummaryWriter}
    Snapshot{,Nested}DatasetReader {Compress,Uncompress}Element ComputeBatchSize WindowOp""",
    pattern=r"\w+Dataset(V\d)?",
)
free(
    "input",
    "Parsing, decoding and encoding",
    """Parse{Example,SequenceExample}{,V2} ParseSingle{,Sequence}Example {Parse,Serialize}Tensor
    Decode{AndCropJpeg,Base64,Bmp,CSV,Compressed,Gif,Image,JSONExample,Jpeg,Jxl,PaddedRaw,Png}
    Decode{ProtoV2,Raw,Wav,WebP} Encode{Base64,Jpeg,JpegVariableQuality,Png,Proto,Wav}
    ExtractJpegShape""",
)
free(
    "other",
    "Strings and hashes",
    """AsString String{Format,Join,Length,Lower,NGrams,Split,SplitV2,Strip,ToNumber,Upper} Substr
    StringToHashBucket{,Fast,Strong} _TensorToHashBucketFast {,Static}Regex{FullMatch,Replace}
    ReduceJoin UnsortedSegmentJoin Unicode{Decode,DecodeWithOffsets,Encode,Script,Transcode}
    Fingerprint SdcaFprint Fact""",
)
free(
    "other",
    "Summaries, printing, debugging and checkpoints",
    """{Audio,Tensor}Summary{,V2} {Histogram,Image,Scalar,Merge}Summary ImportEvent
    {,Close,Flush}SummaryWriter CreateSummary{Db,File}Writer Print{,V2} DebugIdentity{,V2,V3}
    Write{,Audio,Graph,Histogram,Image,RawProto,Scalar}Summary DebugGradient{,Ref}Identity
    DebugNanCount DebugNumericSummary{,V2} DumpTensor Save{,V2,Slices} Restore{,V2,Slice}
    DTensorRestoreV2 MergeV2Checkpoints Sharded{Filename,Filespec} WriteFile LoadAndRemapMatrix
    GenerateVocabRemapping FileSystemSetConfiguration CheckPinned""",
)
free(
    "collective",
    "Communication between replicas. The additions of a reduction belong to its algorithm",
    """CollectiveReduce{,V2,V3,ScatterV2} Collective{BcastRecv,BcastSend,Gather}{,V2}
    Collective{AllToAllV2,AllToAllV3,AssignGroupV2,InitializeCommunicator,Permute} AllToAll
    CrossReplicaSum Nccl{AllReduce,Broadcast,Reduce} _Nccl{Broadcast,Reduce}{Send,Recv}
    DTensor{AllGather,AllReduce,AllScatter,AllToAll,ReduceScatter} Xla{AllReduce,ReduceScatter}
    {,Resource,Sparse}ConditionalAccumulator {,Resource,Sparse}Accumulator{Apply,Take}Gradient
    {,Resource}Accumulator{NumAccumulated,SetGlobalStep}""",
)
free(
    "transfer",
    "Copies between devices and processes",
    """{,_,_Host}{Send,Recv} _CopyFrom{GpuToHost,HostToGpu} CopyToMesh{,Grad} Relayout{,Like}
    {Infeed,Outfeed}{Enqueue,Dequeue}{,Tuple} OutfeedDequeue{,Tuple}V2 Prelinearize{,Tuple}
    InfeedEnqueuePrelinearizedBuffer""",
)
free(
    "movement",
    "XLA's data movement and annotations",
    """Xla{BroadcastHelper,ClusterOutput,ConcatND,SplitND,DynamicSlice,DynamicUpdateSlice,Gather}
    Xla{Pad,OptimizationBarrier,ReducePrecision,ReplicaId,RngBitGenerator,SetBound,Sharding}
    Xla{Set,Remove}DynamicDimensionSize XlaSpmd{FullToShard,ShardToFull}Shape _XlaCompile
    AssignVariableXlaConcatND ReadVariableXlaSplitND""",
)
