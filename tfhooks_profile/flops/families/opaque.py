"""Ops that are knowingly without a formula. Each reason completes a row of `uncounted`."""

from tfhooks_profile.flops.declare import opaque

opaque("other", "it runs Python code", "PyFunc PyFuncStateless EagerPyFunc")
opaque(
    "control",
    "it runs a function whose ops were not observed",
    """{,Stateful}PartitionedCall {,Stateless}{If,Case,While} _If _While For SymbolicGradient
    RemoteCall BatchFunction MapDefun RpcCall""",
)
opaque(
    "control",
    "it runs compiled code whose ops were not observed",
    """_XlaRun XlaLaunch{,V2} XlaCallModule XlaCustomCall{,V2} MlirPassthroughOp TRTEngineOp
    TfLiteSubgraphExecute""",
)
opaque(
    "input",
    "it runs a dataset's functions, whose ops were not observed",
    """ReduceDataset DatasetToSingleElement {,Experimental}DatasetToTFRecord SaveDataset
    GetElementAtIndex InitializeTableFromDataset DistributedSave""",
)
opaque(
    "matmul",
    "its cost depends on the stored entries of a CSR matrix, which no shape shows",
    "SparseMatrix{,Sparse}MatMul _MklNativeSparseMatrixMatMul",
)
opaque(
    "other",
    "its cost depends on the stored entries of a CSR matrix, which no shape shows",
    "SparseMatrix{Add,Mul,Softmax,SoftmaxGrad,SparseCholesky}",
)
opaque(
    "other",
    "its cost depends on the values, not on the shapes",
    """Sdca{Optimizer,OptimizerV2,ShrinkL1} KmeansPlusPlusInitialization KMC2ChainInitialization
    NegTrain GenerateBoundingBoxProposals AudioMicrofrontend""",
    pattern=r"(Is)?BoostedTrees\w+",
)
opaque(
    "other",
    "it belongs to a TPU, which is not supported",
    """ComputeDedupData{Size,TupleMask}{,V2} {Merge,Split}DedupData ConvertToCooTensor GlobalIterId
    GetMinibatch{Splits,esInCsr}WithPhysicalReplica StoreMinibatchStatisticsInFdo WorkerHeartbeat
    UpdateTaskIdAndGlobalCoreArray""",
    pattern=r"\w*(TPU|Tpu|SparseCore)\w*|XlaSparse\w+",
)
opaque(
    "other",
    "it is a compiler's own op, whose meaning is not in its shapes",
    pattern=r"_?Xla\w+|Risc\w+",
)
opaque(
    "other",
    "it serves a tool (RPC, TensorRT, calibration) and is no part of a model",
    """Rpc{CheckStatus,Client,GetValue,Server,ServerRegister,ServerStart} DeleteRpcFutureResource
    CreateTRTResourceHandle {Initialize,Serialize}TRTResource GetCalibrationDataOp CustomAggregator
    CalibrationStatisticsSaver""",
)
opaque(
    "other",
    "it exists for TensorFlow's own tests",
    """A B None Old Unary Binary Simple Restrict {Simple,Mixed,Complex}Struct Foo{1,2,3} CopyOp
    Attr{,Bool,BoolList,Default,EmptyListDefault,Enum,EnumList,Float,ListDefault,ListMin}
    Attr{ListTypeDefault,Min,PartialShape,PartialShapeList,Shape,ShapeList,TypeDefault} DefaultAttrs
    {Func,FuncList,Int,Reserved,StringList,Test}Attr OpWith{,Future}DefaultAttr DtypeWithDefaultOp
    {Float,Int,List,Reserved}Input {Float,Int,Int64,List,Ref}Output FiveFloatOutputs
    {Int,Ref}OutputFloatOutput FloatOutputStringOutput IntInput{FloatInput,IntOutput} Ref{In,Out}
    RefInput{FloatInput,FloatInputIntOutput,IntInput} Two{Float,Int}{Inputs,Outputs} TwoRefsIn
    TwoFloatInputs{Float,Int}Output {,N}InPolymorphicTwice NIn{Twice,TwoTypeVariables}
    N{Ints,Polymorphic}{In,Out,OutDefault} NPolymorphicRestrict{In,Out} Polymorphic{,Out,DefaultOut}
    OutT {,Out}TypeList{,Restrict} TypeListTwice {,Namespace>}TestStringOutput ConstructionFails
    KernelLabel{,Required} GraphDefVersion RequiresOlderGraphVersion DevicePlacementOp GetDeadline
    Resource{Create,Initialized,Using}Op StubResourceHandleOp MakeWeakResourceHandle
    Sleep{,Identity}Op IsResourceHandleRefCounting IsTensorFloat32Enabled""",
)
