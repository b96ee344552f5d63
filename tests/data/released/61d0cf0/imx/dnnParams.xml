<?xml version="1.0" encoding="UTF-8" standalone="yes"?>
<dnnParams>
    <networks>
        <network name="network" ordinal="0" type="">
            <inputTensors>
                <inputTensor persistency="0" ordinal="0" name="Placeholder.input.uid1:0" l2Offset="8370656" numOfDimensions="3" bitsPerElement="8" shift="0" scale="0.00390625" format="unsigned">
                    <dimensions>
                        <dimension size="3" serializationOrder="2" ordinal="0" padding="0"/>
                        <dimension size="16" serializationOrder="1" ordinal="1" padding="0"/>
                        <dimension size="16" serializationOrder="0" ordinal="2" padding="16"/>
                    </dimensions>
                </inputTensor>
            </inputTensors>
            <outputTensors>
                <outputTensor ordinal="0" name="transform-0-/model/model_4/layer/Gemm:0" l2Offset="8305120" numOfDimensions="1" bitsPerElement="16" shift="0" scale="1.5258789E-5" format="signed">
                    <dimensions>
                        <dimension size="3" serializationOrder="0" ordinal="0" padding="0"/>
                    </dimensions>
                </outputTensor>
            </outputTensors>
        </network>
    </networks>
    <l2memory totalSize="8388480" coefficientsSize="9888" reservedMemorySize="1024" networksRuntimeSize="73472"/>
</dnnParams>
