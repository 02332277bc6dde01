<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE tosa SYSTEM "absent.dtd">
<!-- A small specification for tests, in the dialect of the 1.1 draft. -->
<tosa>
  <version major="1" minor="0" patch="2" draft="false"/>
  <profiles>
    <profile name="PRO-INT"/>
    <profile name="PRO-FP"/>
  </profiles>
  <profile_extensions>
    <profile_extension name="EXT-INT16"><profile_supported>PRO-INT</profile_supported></profile_extension>
    <profile_extension name="EXT-BF16"><profile_supported>PRO-FP</profile_supported></profile_extension>
    <profile_extension name="EXT-DYNAMIC"/>
  </profile_extensions>
  <levels>
    <level name="none" max_rank="32" max_kernel="2147483647" max_stride="2147483647" max_log2_size="63"/>
    <level name="8K" max_rank="6" max_kernel="8192" max_stride="8192" max_log2_size="31"/>
  </levels>
  <operators>
    <operatorgroup name="arithmetic">
      <operator>
        <name>MUL</name>
        <arguments>
          <argument category="input" name="input1" type="tensor_t" shape="shape1" tensor-element-type="in_t">
            <rank min="0" max="MAX_RANK"/>
          </argument>
          <argument category="input" name="input2" type="tensor_t" shape="shape2" tensor-element-type="in_t">
            <rank min="0" max="MAX_RANK"/>
          </argument>
          <argument category="input" name="shift" type="tensor_t" shape="[1]" tensor-element-type="i8_t">
            <rank min="1" max="1"/>
            <ctc><op_profile name="PRO-INT"/><op_profile name="PRO-FP"/></ctc>
            <ctc_remove><op_profile name="EXT-DYNAMIC"/></ctc_remove>
          </argument>
          <argument category="output" name="output" type="tensor_t" shape="shape" tensor-element-type="out_t">
            <description>The product, a × b</description>
            <levellimit value="rank(shape)" limit="MAX_RANK"/>
            <rank min="0" max="MAX_RANK"/>
          </argument>
        </arguments>
        <types><type name="in_t"/><type name="out_t"/></types>
        <typesupport in_t="i8_t" out_t="i32_t"><op_profile name="PRO-INT"/></typesupport>
        <typesupport in_t="i32_t" out_t="i32_t"><op_profile name="PRO-INT"/><op_profile name="PRO-FP"/></typesupport>
        <typesupport in_t="fp32_t" out_t="fp32_t"><op_profile name="PRO-FP"/></typesupport>
      </operator>
      <operator>
        <name>ABS</name>
        <arguments>
          <argument category="input" name="input1" type="tensor_t" shape="shape" tensor-element-type="in_t">
            <rank min="0" max="MAX_RANK"/>
          </argument>
          <argument category="output" name="output" type="tensor_t" shape="shape" tensor-element-type="out_t">
            <rank min="0" max="MAX_RANK"/>
          </argument>
        </arguments>
        <types><type name="in_t"/><type name="out_t"/></types>
        <typesupport>
          <op_profile name="DEDUCE-EXT"/>
          <type_set name="FLOATS" values="fp32_t bf16_t"/>
          <type_bind type="in_t" set="FLOATS"/>
          <type_bind type="out_t" set="FLOATS" same_as="in_t"/>
        </typesupport>
      </operator>
    </operatorgroup>
    <operatorgroup name="windows">
      <operator>
        <name>MAX_POOL2D</name>
        <arguments>
          <argument category="input" name="input" type="tensor_t" shape="[N,IH,IW,C]" tensor-element-type="in_out_t">
            <rank min="4" max="4"/>
          </argument>
          <argument category="attribute" name="kernel" type="tensor_t" shape="[2]" tensor-element-type="i32_t">
            <description>The window, as [kernel_y, kernel_x]</description>
            <levellimit value="kernel_y" limit="MAX_KERNEL"/>
            <levellimit value="kernel_x" limit="MAX_KERNEL"/>
            <rank min="1" max="1"/>
          </argument>
          <argument category="attribute" name="stride" type="tensor_t" shape="[2]" tensor-element-type="i32_t">
            <rank min="1" max="1"/>
          </argument>
          <argument category="attribute" name="pad" type="tensor_t" shape="[4]" tensor-element-type="i32_t">
            <rank min="1" max="1"/>
          </argument>
          <argument category="attribute" name="nan_mode" type="nan_propagation_mode_t" shape="-" tensor-element-type="-"/>
          <argument category="output" name="output" type="tensor_t" shape="[N,OH,OW,C]" tensor-element-type="in_out_t">
            <rank min="4" max="4"/>
          </argument>
        </arguments>
        <types><type name="in_out_t"/></types>
        <typesupport in_out_t="i16_t"><op_profile name="EXT-INT16"/></typesupport>
        <typesupport in_out_t="fp16_t"><op_profile name="PRO-FP"/></typesupport>
      </operator>
    </operatorgroup>
  </operators>
  <enum name="nan_propagation_mode_t">
    <enumval value="1" name="PROPAGATE"/>
    <enumval value="2" name="IGNORE"/>
  </enum>
</tosa>
